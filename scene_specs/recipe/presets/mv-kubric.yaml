# The published dataset's splits. Every other value is the default.
splits:
  test: 1-30
  train: 31-4989
  val: 4990-4991
