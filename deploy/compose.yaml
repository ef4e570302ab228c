# A core on one Docker host, with mutual TLS and tokens. See docs/deployment.md.
name: nwdaf-fl

x-container: &container
  image: nwdaf-fl:0.1.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nf: &nf
  <<: *container
  restart: unless-stopped
  depends_on:
    certificates: {condition: service_completed_successfully}
  configs:
    - {source: scenario, target: /etc/nwdaf-fl/scenario.yaml}
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 10s
    start_period: 5m

x-environment: &environment
  NWDAF_FL_HOST: 0.0.0.0
  NWDAF_FL_METRICS_PORT: "9090"
  NWDAF_FL_NRF: https://nrf.core.internal:29510
  NWDAF_FL_STATE_DIR: /var/lib/nwdaf-fl
  NWDAF_FL_SECURITY__CA: /tls/ca.crt
  NWDAF_FL_SECURITY__NRF_CERTIFICATE: /tls/token-signer.crt

# An NF sees single files of the volume `tls`: these two, and its own certificate and key.
x-tls-file: &tls-file {type: volume, source: tls, read_only: true}
x-trusted:
  - &ca {<<: *tls-file, target: /tls/ca.crt, volume: {subpath: ca.crt}}
  - &signer {<<: *tls-file, target: /tls/token-signer.crt, volume: {subpath: token-signer.crt}}

services:
  certificates:
    <<: *container
    command:
      - certificates
      - --out=/tls
      - nrf=nrf.core.internal
      - server=server.core.internal
      - downtown=downtown.core.internal
      - suburb=suburb.core.internal
      - consumer=consumer.core.internal
    volumes: ["tls:/tls"]

  nrf:
    <<: *nf
    command: [serve, nrf, --scenario=/etc/nwdaf-fl/scenario.yaml, --name=nrf]
    environment:
      <<: *environment
      NWDAF_FL_ADVERTISE: nrf.core.internal
      NWDAF_FL_SECURITY__CERTIFICATE: /tls/nrf.crt
      NWDAF_FL_SECURITY__PRIVATE_KEY: /tls/nrf.key
    networks: {default: {aliases: [nrf.core.internal]}}
    volumes:
      - nrf:/var/lib/nwdaf-fl
      - *ca
      - *signer
      - {<<: *tls-file, target: /tls/nrf.crt, volume: {subpath: nrf.crt}}
      - {<<: *tls-file, target: /tls/nrf.key, volume: {subpath: nrf.key}}

  server:
    <<: *nf
    command: [serve, server, --scenario=/etc/nwdaf-fl/scenario.yaml, --name=server]
    environment:
      <<: *environment
      NWDAF_FL_ADVERTISE: server.core.internal
      NWDAF_FL_SECURITY__CERTIFICATE: /tls/server.crt
      NWDAF_FL_SECURITY__PRIVATE_KEY: /tls/server.key
    networks: {default: {aliases: [server.core.internal]}}
    volumes:
      - server:/var/lib/nwdaf-fl
      - *ca
      - *signer
      - {<<: *tls-file, target: /tls/server.crt, volume: {subpath: server.crt}}
      - {<<: *tls-file, target: /tls/server.key, volume: {subpath: server.key}}

  downtown:
    <<: *nf
    command: [serve, client, --scenario=/etc/nwdaf-fl/scenario.yaml, --name=downtown]
    environment:
      <<: *environment
      NWDAF_FL_ADVERTISE: downtown.core.internal
      NWDAF_FL_SECURITY__CERTIFICATE: /tls/downtown.crt
      NWDAF_FL_SECURITY__PRIVATE_KEY: /tls/downtown.key
    networks: {default: {aliases: [downtown.core.internal]}}
    volumes:
      - downtown:/var/lib/nwdaf-fl
      - *ca
      - *signer
      - {<<: *tls-file, target: /tls/downtown.crt, volume: {subpath: downtown.crt}}
      - {<<: *tls-file, target: /tls/downtown.key, volume: {subpath: downtown.key}}

  suburb:
    <<: *nf
    command: [serve, client, --scenario=/etc/nwdaf-fl/scenario.yaml, --name=suburb]
    environment:
      <<: *environment
      NWDAF_FL_ADVERTISE: suburb.core.internal
      NWDAF_FL_SECURITY__CERTIFICATE: /tls/suburb.crt
      NWDAF_FL_SECURITY__PRIVATE_KEY: /tls/suburb.key
    networks: {default: {aliases: [suburb.core.internal]}}
    volumes:
      - suburb:/var/lib/nwdaf-fl
      - *ca
      - *signer
      - {<<: *tls-file, target: /tls/suburb.crt, volume: {subpath: suburb.crt}}
      - {<<: *tls-file, target: /tls/suburb.key, volume: {subpath: suburb.key}}

  consumer:
    <<: *nf
    restart: "no"
    command: [serve, consumer, --scenario=/etc/nwdaf-fl/scenario.yaml, --name=consumer]
    environment:
      <<: *environment
      NWDAF_FL_ADVERTISE: consumer.core.internal
      NWDAF_FL_SECURITY__CERTIFICATE: /tls/consumer.crt
      NWDAF_FL_SECURITY__PRIVATE_KEY: /tls/consumer.key
    networks: {default: {aliases: [consumer.core.internal]}}
    volumes:
      - consumer:/var/lib/nwdaf-fl
      - *ca
      - *signer
      - {<<: *tls-file, target: /tls/consumer.crt, volume: {subpath: consumer.crt}}
      - {<<: *tls-file, target: /tls/consumer.key, volume: {subpath: consumer.key}}

configs:
  scenario: {file: "${SCENARIO:-./scenario.yaml}"}

volumes:
  tls:
  nrf:
  server:
  downtown:
  suburb:
  consumer:
