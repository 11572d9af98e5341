apiVersion: v2
name: kernelserve
description: A gRPC server that runs attention, GEMM and sampling on GPUs for other programs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
