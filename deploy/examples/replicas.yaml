# Two NRFs and two FL servers. The Secret `storage` holds the two URLs.
kubernetes:
  postgresql: {secret: storage, key: postgresql}
  redis: {secret: storage, key: redis}
  roles:
    nrf: {replicas: 2}
    server: {replicas: 2}
  dashboard: true
