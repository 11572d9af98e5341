# Goes after compose.yml. It needs the NVIDIA Container Toolkit.
services:
  kernelserve:
    image: kernelserve
    build:
      args: {FLAVOUR: gpu}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
