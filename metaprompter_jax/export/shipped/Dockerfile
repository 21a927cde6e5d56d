FROM python:3.12-slim
WORKDIR /classifier
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY . .
USER nobody
ENTRYPOINT ["python", "predict.py"]
