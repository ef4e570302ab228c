# One client reads a file from a volume, on a node of its own and with a GPU.
clients:
  - {name: campus, data: {file: /data/campus.npy}}
  - {name: suburb, count: 4, data: {channel: UMi}}
consumer:
  data: {channel: UMi}
kubernetes:
  nfs:
    campus:
      nodeSelector: {site: campus}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      gpus: 1
      volumes: [{name: data, persistentVolumeClaim: {claimName: campus-data}}]
      volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
