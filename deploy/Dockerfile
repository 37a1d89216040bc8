# From the project's root: docker build --file deploy/Dockerfile --tag juror .
ARG BUILD_IMAGE=rust:1-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM $BUILD_IMAGE AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist --bin juror

FROM $RUNTIME_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/dist/juror /usr/local/bin/
USER 65532:65532
WORKDIR /etc/juror
ENV JUROR_LISTEN=0.0.0.0:9464 JUROR_LOG_FORMAT=json
# A worker's port, and an intake's for OTLP over gRPC and HTTP.
EXPOSE 9464 4317 4318
HEALTHCHECK --interval=5s --start-period=60s \
  CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/${JUROR_LISTEN##*:} && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q ' 200 ' <&3"]
ENTRYPOINT ["juror"]
CMD ["work"]
