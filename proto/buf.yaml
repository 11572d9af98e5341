version: v2
lint:
  use:
    - STANDARD
  except:
    # The services are named Kernels, Memory and Admin.
    - SERVICE_SUFFIX
    # An op's fields have the names that its users know, such as A and Vh.
    - FIELD_LOWER_SNAKE_CASE
breaking:
  use:
    - FILE
