# From the repository's root: docker build -f deploy/Dockerfile -t icesweep:0.1.0 .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --workspace --bins

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/icesweep
COPY --from=build /src/target/release/icesweep /src/target/release/icesweep-coordinator \
    /src/target/release/icesweep-worker /usr/local/bin/
USER 65532:65532
ENV ICESWEEP_DATA_DIR=/var/lib/icesweep
EXPOSE 7460 7461
CMD ["icesweep", "--help"]
