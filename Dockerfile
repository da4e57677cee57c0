FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends libcap2-bin
WORKDIR /src
COPY . .
# The capability is for ports 80 and 443 on the host's network. It does nothing in a container that does not add it.
RUN cargo build --release --locked && setcap cap_net_bind_service=p target/release/portico

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /src/target/release/portico /bin/portico
USER 65532:65532
ENTRYPOINT ["/bin/portico"]
