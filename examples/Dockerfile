# Serves an export that was made with --with-weights, in the folder `served`. Use the Python that made it.
FROM python:3.11-slim
# For llama.cpp, which runs .gguf files.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY served/requirements.txt /model/
RUN pip install --no-cache-dir -r /model/requirements.txt
COPY served /model
ENV HF_HUB_OFFLINE=1 MLFLOW_DISABLE_TELEMETRY=true DEMUR_NEAREST=0 HOME=/tmp
USER nobody
WORKDIR /tmp
EXPOSE 5001
CMD ["mlflow", "models", "serve", "-m", "/model", "--env-manager", "local", "--host", "0.0.0.0", "--port", "5001"]
