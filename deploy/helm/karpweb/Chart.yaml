apiVersion: v2
name: karpweb
description: Decide when and how Karpenter's nodes are given back
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
