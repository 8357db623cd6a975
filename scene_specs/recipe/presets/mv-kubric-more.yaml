# Scenes to add to a download of the published dataset: ids above its own, with its visibility rule and its lighting.
extends: mv-kubric
visibility: kubric
assets:
  min_brightness: 0
splits:
  train: 5001-10000
