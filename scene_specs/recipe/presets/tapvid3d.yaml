# The kind of clip in the Kubric (TAPVid3D) set: MOVi-F with a panning camera. The number of points is assumed.
splits:
  train: 0-10999
cameras:
  count: 1
  motion: panning
  travel: [0, 4]
  shutter: [0, 2]
  distance: [8, 12]
  look_at_offset: 4
objects:
  resting: {count: [10, 20]}
  thrown: {count: [1, 3], height: [1, 5], speed: 4}
points: {count: 8192, sampling: pixels}
redraw: {min_moving_share: 0}
render: {light: by_view}
