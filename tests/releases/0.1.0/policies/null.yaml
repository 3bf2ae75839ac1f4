apiVersion: karpweb.io/v1
kind: ConsolidationPolicy
metadata: {name: default}
spec: {mode: drive, paybackTime: 12h, localStorage: null}
