"""Keras 1's spellings mean what they meant there, or are refused."""

import numpy as np
import pytest

from kerasish import Input, Model, Sequential, applications, layers, regularizers, utils

L2 = regularizers.L2(0.1)


@pytest.mark.parametrize(
    ("name", "args", "old", "new"),
    [
        ("Dense", (), dict(output_dim=3, init="uniform", W_regularizer=L2, bias=False),
         dict(units=3, kernel_initializer="random_uniform", kernel_regularizer=L2, use_bias=False)),
        ("Dropout", (), dict(p=0.3), dict(rate=0.3)),
        ("GaussianNoise", (), dict(sigma=0.3), dict(stddev=0.3)),
        ("PReLU", (), dict(init="one"), dict(alpha_initializer="ones")),
        ("Embedding", (5, 2), dict(init="zero", W_regularizer=L2),
         dict(input_dim=5, output_dim=2, embeddings_initializer="zeros",
              embeddings_regularizer=L2)),
        ("LSTM", (), dict(output_dim=2, dropout_W=0.1, dropout_U=0.2, consume_less="gpu",
                          forget_bias_init="zero", U_regularizer=L2),
         dict(units=2, dropout=0.1, recurrent_dropout=0.2, unit_forget_bias=False,
              recurrent_regularizer=L2)),
        ("Conv1D", (), dict(nb_filter=2, filter_length=3, subsample_length=2, border_mode="same"),
         dict(filters=2, kernel_size=3, strides=2, padding="same")),
        ("Conv2D", (4, 3, 5), dict(subsample=(2, 2), dim_ordering="th"),
         dict(filters=4, kernel_size=(3, 5), strides=2, data_format="channels_first")),
        ("Conv2D", (4, 3), dict(nb_col=5), dict(filters=4, kernel_size=(3, 5))),
        ("Conv2D", (), dict(nb_filter=4, nb_col=5, nb_row=3), dict(filters=4, kernel_size=(3, 5))),
        ("Conv2D", (4, 3, 5), {}, dict(filters=4, kernel_size=3, strides=5)),
        ("Conv3D", (4, 1, 2, 3), {}, dict(filters=4, kernel_size=(1, 2, 3))),
        ("Deconv2D", (4, 3, 5), {}, dict(filters=4, kernel_size=(3, 5))),
        ("ConvLSTM2D", (4, 3, 5), dict(border_mode="same"),
         dict(filters=4, kernel_size=(3, 5), padding="same")),
        ("SeparableConv2D", (4, 3, 3), dict(init="ones"),
         dict(filters=4, kernel_size=3, depthwise_initializer="ones",
              pointwise_initializer="ones")),
        ("MaxPooling1D", (), dict(pool_length=3, stride=1), dict(pool_size=3, strides=1)),
        ("UpSampling1D", (), dict(length=3), dict(size=3)),
        ("BatchNormalization", (), dict(mode=0, beta_init="one"), dict(beta_initializer="ones")),
    ],
)  # fmt: skip
def test_a_layer_is_the_one_that_todays_spelling_gives(name, args, old, new):
    cls = getattr(layers, name)
    assert cls(*args, **old, name="a").get_config() == cls(**new, name="a").get_config()


def test_what_cannot_be_honoured_is_refused():
    with pytest.raises(ValueError, match="'padding' and its Keras 1 spelling 'border_mode'"):
        layers.Conv2D(4, 3, padding="same", border_mode="same")
    with pytest.raises(ValueError, match="by name"):
        layers.Conv2D(4, 3, 2, padding="same", init="one")
    with pytest.raises(ValueError, match="mode"):
        layers.BatchNormalization(mode=2)
    with pytest.raises(ValueError, match="dropout"):
        layers.Embedding(5, 2, dropout=0.2)
    with pytest.raises(TypeError, match="border_mode"):
        layers.Dense(2, border_mode="same")


def stack(*top):
    model = Sequential([Input((6, 6, 1)), layers.Conv2D(2, 3, 3), layers.Flatten(), *top])
    model.compile("sgd", "mse")
    return model


class Subclassed(Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = layers.Conv2D(2, 3, 3), layers.Dense(output_dim=1)

    def call(self, x):
        return self.second(self.first(x))


X = np.zeros((2, 6, 6, 1))


@pytest.mark.parametrize(
    "use",
    [
        lambda: stack(layers.Dense(output_dim=8)).predict(X),
        lambda: stack(layers.Dense(output_dim=8))(X),
        lambda: stack(layers.Dense(output_dim=8)).train_on_batch(X, np.zeros((2, 8))),
        lambda: Sequential([stack(), layers.Dropout(p=0.1)])(X),
        lambda: Model(input=(x := Input((6, 6, 1))), output=stack()(x)),
        lambda: stack().fit(X, np.zeros((2, 8)), nb_epoch=1),
        lambda: stack().predict_generator(iter([X]), val_samples=2),
        lambda: stack(layers.BatchNormalization(mode=0))(X),
        lambda: Subclassed().predict(X),
    ],
)
def test_a_window_or_a_stride_is_not_guessed(use):
    with pytest.raises(ValueError, match=r"Conv2D\(2, 3, 3\). That was a 3x3 window"):
        use()


def test_another_models_spelling_does_not_count():
    old = Sequential([Input((2,)), layers.Dense(output_dim=1)])
    assert stack().predict(X, verbose=0).shape == (2, 8)
    assert old.predict(np.eye(2), verbose=0).shape == (2, 1)


@pytest.mark.parametrize("name", ["ResNet50", "ResNet50V2", "Xception", "ConvNeXtTiny"])
def test_an_application_takes_a_head_in_keras_1s_spelling(name):
    base = getattr(applications, name)(include_top=False, weights=None, pooling="avg")
    model = Model(input=base.input, output=layers.Dense(output_dim=2)(base.output))
    assert model.output_shape == (None, 2)


def test_the_gates_hard_sigmoid_is_the_old_one():
    gate = layers.LSTM(1, inner_activation="hard_sigmoid").recurrent_activation
    np.testing.assert_allclose(gate(np.array([-2.5, 1.0, 2.5])), [0, 0.7, 1], atol=1e-6)


class Batches(utils.Sequence):
    def __len__(self):
        return 9

    def __getitem__(self, i):
        return np.full((4, 1), float(i)), np.zeros((4, 1))


@pytest.mark.parametrize("make", [Batches, lambda: (Batches()[i] for i in range(9))])
def test_a_generators_samples_are_counted(make):
    model = Sequential([Input((1,)), layers.Dense(1, init="one")])
    model.compile("sgd", "mse")
    found = model.predict_generator(make(), val_samples=8, max_q_size=2, nb_worker=1)
    assert found.ravel().tolist() == [0] * 4 + [1] * 4
    model.fit_generator(
        make(),
        samples_per_epoch=10,
        nb_epoch=2,
        validation_data=make(),
        nb_val_samples=4,
        verbose=0,
    )
    assert int(model.optimizer.iterations) == 6


def test_a_stack_with_input_dim_takes_the_embedding_of_one_id():
    inner = Sequential([layers.Dense(3, input_dim=2)])
    ids, embed = Input((1,), dtype="int32"), layers.Embedding(4, 2)
    model = Model(ids, inner(embed(ids)))
    assert model.output_shape == (None, 1, 3)
    wanted = embed.get_weights()[0][:, None] @ inner.get_weights()[0]
    np.testing.assert_allclose(model.predict(np.arange(4)[:, None], verbose=0), wanted, atol=1e-6)
    with pytest.raises(ValueError, match="expected"):
        inner(np.zeros((4, 2, 2)))
