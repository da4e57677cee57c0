FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/portico /bin/portico
USER 65532:65532
ENTRYPOINT ["/bin/portico"]
