version: v2
lint:
  use:
    - STANDARD
  except:
    # The services are named Kernels, Memory and Admin.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
