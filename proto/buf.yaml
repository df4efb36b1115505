version: v2
lint:
  use: [STANDARD, COMMENTS]
  except:
    # Google's API guidelines have a method return its resource.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
    # Statuses are spelled as in the database, and as Amoro spells them.
    - ENUM_VALUE_PREFIX
breaking:
  use: [FILE]
