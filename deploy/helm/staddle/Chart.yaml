apiVersion: v2
name: staddle
description: A distributed SQL warehouse that speaks PostgreSQL
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
