# The two images must have the same C library, or the runtime a newer one.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# Set to "dev" for a quick, unoptimised build.
ARG PROFILE=release
RUN cargo install --locked --path . --profile "${PROFILE}" --root /out

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/bin/slicekeeper /usr/local/bin/slicekeeper
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10250
ENTRYPOINT ["slicekeeper"]
