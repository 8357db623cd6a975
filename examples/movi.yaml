# mvkubric generate examples/movi.yaml --out out/movi
kubric:
  function: movi.py:build
  options: {glossy: true}
splits: {test: 1, train: 2-3}
frames: 12
resolution: [256, 256]
cameras: {count: 4, distance: [9, 12]}
assets: {objects: builtin, hdris: builtin, hold_out: 0.25}
objects:  # the two counts add up to the length of draw.objects
  resting: {count: 0}
  thrown: {count: 4}
