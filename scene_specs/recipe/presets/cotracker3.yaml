# The kind of clip in CoTracker3_Kubric, with as many sequences. Its frame rate and focal range are assumed.
splits:
  train: 0-5804
  test: 5805-5868
frames: 120
cameras:
  count: 1
  motion: linear
  travel: [0, 8]
  shutter: [0, 2]
  focal_length: [28, 42]
  distance: [8, 12]
  look_at_offset: 0
objects:
  resting: {count: [10, 20]}
  thrown: {count: [0, 10], height: [1, 5], speed: 4}
points: {count: 32768, sampling: pixels}
redraw: {min_moving_share: 0}
layers: [segmentation]
render: {light: by_view}
