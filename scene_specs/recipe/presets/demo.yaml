# A small real dataset that needs no download.
splits:
  test: 1
  train: 2
frames: 16
resolution: [256, 256]
cameras:
  count: 4
assets:
  objects: builtin
  hdris: builtin
