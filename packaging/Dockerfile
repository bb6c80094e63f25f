# Arenite's server in a container. In a checkout:
#
#   docker build -f packaging/Dockerfile -t arenite .
#   docker run -d --name arenite -v arenite:/var/lib/arenite -p 127.0.0.1:7457-7458:7457-7458 \
#       --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined \
#       --cap-drop all --cap-add setuid --cap-add setgid --memory 8g --pids-limit 8192 arenite
#   docker exec arenite arenite env --url https://localhost:7457 --export /tmp/client
#   docker cp arenite:/tmp/client . && . client/env.sh
#
# Docker's seccomp filter forbids namespaces, its AppArmor profile forbids mounts, and its masks on /proc keep
# a sandbox from getting its own. Each sandbox still has Arenite's filter. The two capabilities let a sandbox
# have more than one user. Sandboxes get no cgroups, and share the container's limits.
# The data must be in a volume, since an overlay cannot keep its changes on another overlay.
# Leave out --init: it puts a mount below /usr, which sandboxes then cannot write to.

ARG RUST=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $RUST AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM $BASE
# Sandboxes see this /usr, unless they name an image.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl git libcap2-bin python3 python3-pip python3-venv uidmap \
    && rm -rf /var/lib/apt/lists/*
# The user gets subordinate ids. As set-uid programs, the two that map them would need CAP_SYS_ADMIN.
RUN useradd --uid 1000 --create-home arenite \
    && chmod u-s /usr/bin/newuidmap /usr/bin/newgidmap \
    && setcap cap_setuid=ep /usr/bin/newuidmap cap_setgid=ep /usr/bin/newgidmap \
    && install -d -o arenite -g arenite -m 700 /var/lib/arenite
COPY --from=build /out/bin/arenite /usr/local/bin/
USER 1000:1000
ENV ARENITE_DATA_DIR=/var/lib/arenite
VOLUME /var/lib/arenite
# The API, and published ports.
EXPOSE 7457 7458
ENTRYPOINT ["arenite"]
CMD ["serve", "--listen", "0.0.0.0:7457", "--tls-name", "localhost", "--publish-port", "7458"]
