apiVersion: v2
name: nwdaf-fl
description: Federated learning in an emulated 5G core, over the 3GPP Release 18 APIs
type: application
version: 0.1.0
appVersion: 0.1.0
# A client takes its name from its pod's index, which starts at 1.
kubeVersion: ">=1.28.0-0"
