apiVersion: karpweb.io/v1
kind: ConsolidationPolicy
metadata: {name: default}
