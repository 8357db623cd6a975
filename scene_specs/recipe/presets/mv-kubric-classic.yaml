# The closest match to the published dataset: Kubric's renderer and visibility rule, and HDRIs that are not brightened.
extends: mv-kubric
visibility: kubric
assets:
  min_brightness: 0
render:
  engine: kubric
