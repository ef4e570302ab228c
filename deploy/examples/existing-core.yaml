# Join a free5GC or Open5GS core that runs without TLS in the namespace `core`.
nrf: {url: "http://nrf.core.svc.cluster.local:8000"}
plmn: {mcc: "208", mnc: "93"}
security: false
insecure: true
kubernetes:
  networkPolicy:
    from:
      - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: core}}
