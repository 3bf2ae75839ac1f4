"""A stand-in for the EC2 API on loopback, for Karpenter's AWS provider and for boto3."""
