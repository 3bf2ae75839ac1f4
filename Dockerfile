FROM python:3.11-slim AS build
RUN python -m venv /opt/karpweb
ENV PATH=/opt/karpweb/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements.txt .
RUN pip install --require-hashes -r requirements.txt
COPY pyproject.toml README.md ./
COPY karpweb karpweb
COPY apps apps
COPY templates templates
COPY static static
RUN pip install --no-deps .

FROM python:3.11-slim
# The kubeconfig of an EKS cluster runs `aws eks get-token`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends awscli \
    && rm -rf /var/lib/apt/lists/*
RUN groupadd --gid 10001 karpweb \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /tmp karpweb \
    && install -d -o karpweb -m 0700 /data
COPY --from=build /opt/karpweb /opt/karpweb
ENV PATH=/opt/karpweb/bin:$PATH PYTHONUNBUFFERED=1 KARPWEB_DATA_DIR=/data KARPWEB_LOG_FORMAT=json
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["karpweb"]
# An empty host is every address, in IPv4 and IPv6.
CMD ["web", "--host="]
