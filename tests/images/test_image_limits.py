"""The limits that docs/limits.md states for images: each holds, and one more is refused."""

import pytest

from harness.images import Blob, Image, build, file, layer, listing, refusal, store

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize(
    ("text", "most", "words"),
    [
        (lambda size: "FROM scratch\nENV V=a\n#".ljust(size, "x"), MIB, "over 1 MiB"),
        (lambda size: "FROM scratch\nLABEL V " + "x" * size, 128 * KIB, "over 128 KiB"),
        (lambda depth: "FROM scratch\nENV V=" + "${U:-" * depth + "a" + "}" * depth, 16, "nested over 16"),
        (lambda size: "FROM scratch\nENV V=${U#" + "a" * size + "}", 256, "over 256 bytes"),
        (lambda count: f"FROM scratch\nENV V={'x' * 127 * KIB}" + "\nENV W=$V" * count, 31, "over 4 MiB"),
        (lambda count: "FROM scratch\n" * count, 256, "over 256 stages"),
        (lambda count: f"FROM host\nRUN {'--mount=type=tmpfs,target=/t ' * count}true", 64, "over 64 mounts"),
    ],
    ids=["whole", "word", "nesting", "pattern", "variables", "stages", "mounts"],
)
def test_a_dockerfile_is_built_up_to_each_limit(empty, text, most, words):
    build(empty, empty.tree({"Dockerfile": text(most)}))
    assert words in refusal(empty, "image", "build", "-t", "over", empty.tree({"Dockerfile": text(most + 1)}))
    assert list(listing(empty)) == ["built"]


@pytest.mark.long
@pytest.mark.only_with_all
def test_an_image_may_have_398_layers(empty):
    layers = [layer(file(str(number))) for number in range(399)]
    store(empty, "tall", Image(*layers[:-1]))
    over = empty.file("image.tar", Image(*layers).archive())
    assert "over 398 layers" in refusal(empty, "image", "import", over, "over")
    assert list(listing(empty)) == ["tall"]


def test_a_manifest_may_have_4_mib(empty):
    def padded(size: int) -> Image:
        image = Image(layer(file("one")))
        image.manifest = Blob(image.manifest.media_type, image.manifest.content.ljust(size))
        return image

    store(empty, "long", padded(4 * MIB))
    assert "4 MiB" in refusal(empty, "image", "import", empty.tree(padded(4 * MIB + 1).layout()), "over")
    assert list(listing(empty)) == ["long"]
