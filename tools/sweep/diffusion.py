"""Three models of diffusers, each with its inputs."""

import torch


def floats(*shape):
    return torch.empty(shape, dtype=torch.float16, device="meta")


def unet(diffusers):
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(320, 640),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=768,
    )
    return model, (floats(1, 4, 64, 64), torch.tensor([500]), floats(1, 77, 768))


def vae(diffusers):
    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    return model, (floats(1, 3, 128, 128), True)


def dit(diffusers):
    model = diffusers.DiTTransformer2DModel(num_layers=2)
    return model, (floats(1, 4, 32, 32), torch.tensor([500]), torch.tensor([7]))


BUILDERS = {"diffusers-unet": unet, "diffusers-vae": vae, "diffusers-dit": dit}


def build(name):
    import diffusers

    with torch.device("meta"):
        model, args = BUILDERS[name](diffusers)
    return model.half().train(), args
