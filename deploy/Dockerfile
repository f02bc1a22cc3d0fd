# From source:    docker build -f deploy/Dockerfile -t staddle:0.1.0 .
# From a binary:  docker build -f deploy/Dockerfile -t staddle:0.1.0 --target prebuilt FOLDER_THAT_HOLDS_IT

# The runtime image needs apt, and a glibc no older than the one the binary was built with.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUNTIME_IMAGE} AS runtime
# The certificates are for S3. docker-compose.yml runs curl and e2fsprogs' chattr.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl e2fsprogs \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner=65532 --group=65532 /data
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /data
# Listening on every address turns TLS on. The certificate and the key that `start` makes are kept in /data.
ENV STADDLE_DATA_DIR=/data STADDLE_LISTEN=0.0.0.0
EXPOSE 5439 7439 8439 9439
ENTRYPOINT ["staddle"]
CMD ["start"]

FROM runtime AS prebuilt
ARG BINARY=staddle
COPY --chmod=755 ${BINARY} /usr/local/bin/staddle

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --workspace --release --locked \
    && strip -o /staddle target/release/staddle

FROM runtime AS source
COPY --from=build /staddle /usr/local/bin/staddle
