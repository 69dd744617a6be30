# The feature service, a Dask scheduler, a GPU worker, and the watch. docs/cluster.md has the commands.
name: featstore

x-common: &common
  image: featstore:cuda
  pull_policy: never
  user: ${FEATSTORE_USER:-1000:1000}
  init: true

x-stores: &stores
  type: bind
  source: ${FEATSTORE_STORES:?the absolute path of the folder for the stores}
  target: /workspace
  bind: {create_host_path: false}  # Docker would create it for root

x-data: &data
  type: bind
  source: ${FEATSTORE_DATA:?the absolute path of the recordings}
  target: /data
  read_only: true
  bind: {create_host_path: false}

services:
  service:
    <<: *common
    build: {context: .., dockerfile: docker/Dockerfile.cuda}
    command: featstore serve /workspace --host 0.0.0.0
    environment:
      FEATSTORE_TOKEN: ${FEATSTORE_TOKEN:?the bearer token that clients must send}
    ports: ["${FEATSTORE_LISTEN:-127.0.0.1:8000}:8000"]
    volumes: [*stores]
    healthcheck: &healthy
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 60s
    stop_grace_period: 130s
    restart: unless-stopped

  watch:
    <<: *common
    profiles: [watch]
    image: featstore:cpu
    build: {context: .., dockerfile: docker/Dockerfile.cpu}
    command: [train, watch, "/workspace/${FEATSTORE_RUN:-detector}", "/data/${FEATSTORE_PLANT:-}", --host, 0.0.0.0]
    environment:
      FEATSTORE_TOKEN: ${FEATSTORE_TOKEN:?the bearer token that clients must send}
      FEATSTORE_NOTIFY: ${FEATSTORE_NOTIFY:-}
      TZ: ${TZ:-UTC}
    ports: ["${FEATSTORE_DASHBOARD:-127.0.0.1:8001}:8000"]
    volumes: [*stores, *data]
    healthcheck: *healthy
    restart: unless-stopped

  # Whoever reaches Dask can run code on it, so it has a network of its own and publishes no port.
  scheduler:
    <<: *common
    command: dask scheduler --no-dashboard
    networks: [dask]
    restart: unless-stopped

  worker:
    <<: *common
    command: dask worker tcp://scheduler:8786 --nworkers ${FEATSTORE_GPUS:-1} --nthreads 1 --memory-limit 0 --no-dashboard
    volumes: [*stores, *data]
    networks: [dask]
    depends_on: [scheduler]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    restart: unless-stopped

  build:
    <<: *common
    profiles: [build]
    entrypoint: featstore build --root /data --scheduler tcp://scheduler:8786
    volumes: [*stores, *data]
    networks: [dask]
    depends_on: [worker]

networks:
  dask:
