# docker build --tag my-model docker/own-model
ARG UNBATCH_IMAGE=unbatch
FROM ${UNBATCH_IMAGE}

USER root
COPY requirements.txt .
RUN pip install --requirement requirements.txt
USER 10001:10001

COPY model.py .
CMD ["serve", "model.py"]
