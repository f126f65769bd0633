apiVersion: v2
name: skillberth
description: Run Agent Skills for many users on Kubernetes.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
