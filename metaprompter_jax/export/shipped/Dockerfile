FROM python:3.12-slim
ENV ORT_DISABLE_TELEMETRY=1
WORKDIR /classifier
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY --chown=nobody . .
USER nobody
ENTRYPOINT ["python", "predict.py"]
