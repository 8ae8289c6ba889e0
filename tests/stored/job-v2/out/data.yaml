# Model-labelled by cosal.
train: images
val: images
nc: 1
names:
  0: "cup"
