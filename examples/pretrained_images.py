"""Fits ResNet-50 to handwritten digits: python examples/pretrained_images.py mnist_5k.csv.gz

The data is that of fine_tune_resnet.py. Each row has 784 pixels, then the label.
"""

import sys

import numpy as np

from kerasish import hub, optimizers, utils

utils.set_random_seed(0)
table = np.random.default_rng(0).permutation(np.loadtxt(sys.argv[1], "uint8", delimiter=","))[:600]
images, labels = table[:, :-1].reshape(-1, 28, 28), table[:, -1]

model = hub.ImageClassifier.from_preset("microsoft/resnet-50", num_classes=10)
model.preprocessor.image_processor.size = {"shortest_edge": 64}  # Digits need no 224 pixels.
model.compile(optimizers.Adam(1e-3))
history = model.fit(images, labels, batch_size=16, epochs=2, validation_split=0.2)
model.save_to_preset("digit_classifier")
