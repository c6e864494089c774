# From the repository's root: docker build -f deploy/Dockerfile -t gazette-streams .

# One etcd node, for compose.yaml alone.
FROM debian:trixie-slim AS etcd
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data
USER 10001:10001

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY gazette gazette
COPY scripts/without_spark.py scripts/
# The image has no Java, so pyspark would only make it larger.
RUN python -m venv /venv \
    && python scripts/without_spark.py > requirements.txt \
    && /venv/bin/pip install --no-cache-dir -c constraints.txt -r requirements.txt \
    && /venv/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim AS gazette
RUN useradd --uid 10001 --user-group --create-home gazette \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH PYTHONUNBUFFERED=1
# `gazette run` finds modules from here. Your own image adds its application beside these.
WORKDIR /app
COPY examples examples
COPY deploy/create_bucket.py deploy/
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
CMD ["gazette", "--help"]
