"""Models that are made in the same way with tf_keras and with kerasish, as `keras`."""


def dense(keras):
    L = keras.layers
    inner = keras.Sequential([keras.Input((4,)), L.Dense(4, "tanh"), L.BatchNormalization()])
    return keras.Sequential(
        [keras.Input((3,)), L.Dense(4, "relu"), L.Dropout(0), inner, L.Dense(2)]
    )


def tiny(keras):
    return keras.Sequential([keras.layers.Dense(2, "tanh"), keras.layers.Dense(2)])


def conv(keras):
    L, x = keras.layers, keras.Input((9, 8, 3))
    h = L.Conv2D(4, 3, 2, "same", activation="elu")(L.Rescaling(0.5, 1)(x))
    h = L.ReLU(6)(L.BatchNormalization()(L.DepthwiseConv2D(3, 1, "same", 2)(h)))
    a = L.SeparableConv2D(4, 2, padding="same", activation="swish")(L.MaxPooling2D(2, 1, "same")(h))
    b = L.Conv2D(4, 3, padding="same", dilation_rate=2)(L.AveragePooling2D(3, 1, "same")(h))
    h = L.Conv2DTranspose(2, 3, 2, "same")(L.Concatenate()([L.Add()([a, b]), h]))
    h = L.UpSampling2D(2, interpolation="bilinear")(L.UpSampling2D()(L.ZeroPadding2D(1)(h)))
    h = L.Conv1D(3, 3, padding="causal")(L.Reshape((-1, 2))(L.Cropping2D(1)(h)))
    h = L.GlobalAveragePooling1D()(L.MaxPooling1D()(L.LeakyReLU()(h)))
    return keras.Model(x, L.Dense(2, "softmax")(h))


def recurrent(keras):
    L, x = keras.layers, keras.Input((None,), dtype="int32")
    h = L.Bidirectional(L.LSTM(3, return_sequences=True))(L.Embedding(9, 4, mask_zero=True)(x))
    h = L.TimeDistributed(L.Dense(3))(L.GRU(3, return_sequences=True)(h))
    h = L.RNN([L.LSTMCell(2), L.GRUCell(2)], return_sequences=True)(h)
    return keras.Model(x, L.SimpleRNN(2)(h))


def attention(keras):
    L, x = keras.layers, keras.Input((5, 4))
    h = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 3)(x, x)]))
    h = L.PReLU()(L.Dense(4, "gelu")(L.Attention(use_scale=True)([h, h])))
    h = L.AdditiveAttention()([h, L.GroupNormalization(2)(h)])
    return keras.Model(x, L.Dense(2)(L.Flatten()(h[:, 1:] * 2)))


def scale_class(keras):
    class Scale(keras.layers.Layer):
        def __init__(self, factor=2.0, **kwargs):
            super().__init__(**kwargs)
            self.factor, self.inner = factor, keras.layers.Dense(3)
            self.norm = keras.layers.BatchNormalization()

        def build(self, shape):
            self.gain = self.add_weight(name="g", shape=shape[-1:], initializer="random_normal")
            self.rest = [self.add_weight(name="r", shape=(), initializer="ones")]

        def call(self, x, training=None):
            h = self.inner(x * self.gain * self.factor + self.rest[0])
            return self.norm(h, training=training)

        def get_config(self):
            return super().get_config() | {"factor": self.factor}

    return Scale


def custom(keras):
    L, x = keras.layers, keras.Input((3,))
    h = L.Lambda(lambda x: x * x, name="square")(scale_class(keras)(3.0)(L.Dense(3)(x)))
    return keras.Model(x, L.Dense(2)(h))


def nested(keras):
    L, x = keras.layers, keras.Input((2, 3))
    stack = keras.Sequential([L.Flatten(), L.Dense(3, kernel_regularizer="l2"), custom(keras)])
    h = L.TimeDistributed(L.Lambda(lambda x: -x))(scale_class(keras)(activity_regularizer="l1")(x))
    return keras.Model(x, stack(h) + stack(x))


def masked(keras):
    L, x = keras.layers, keras.Input((4,), dtype="int32")

    class Double(L.Layer):
        def call(self, x):
            return x * 2

        def compute_mask(self, x, mask=None):
            return mask

    return keras.Model(x, L.SimpleRNN(2)(Double()(L.Embedding(9, 2, mask_zero=True)(x))))


def subclassed(keras):
    class Net(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.blocks = [keras.layers.Dense(3, "tanh"), scale_class(keras)()]
            self.heads = {"a": keras.layers.Dense(2)}

        def call(self, x):
            return self.heads["a"](self.blocks[1](self.blocks[0](x)))

    return Net()
