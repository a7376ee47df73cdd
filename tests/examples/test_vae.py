from examples import vae
from tests.support import shared_file


def test_the_vae_reconstructs_far_better_than_the_mean_image(capsys):
    figures = vae.main(shared_file("data", "mnist_5k.csv.gz"))
    assert figures["vae_error"] < 0.6 * figures["mean_image_error"]
    assert f"{figures['vae_error']:.4f}" in capsys.readouterr().out
