FROM python:3.12-slim
ENV ORT_DISABLE_TELEMETRY=1
WORKDIR /classifier
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY --chown=nobody . .
USER nobody
EXPOSE 8000
# A published port needs every address. Naming a host keeps other sites' pages out all the same.
ENTRYPOINT ["python", "serve.py", "--host=0.0.0.0", "--allow_host=localhost"]
