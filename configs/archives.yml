# OpenOOD's files on Google Drive, as its scripts/download/download.py names them, and the folder
# under --data-root that each belongs in.
benchmark_imglist: {drive: 1lI1j0_fDDvjIt9JlWAw09X8ks-yrR_H1}
cifar10: {drive: 1Co32RiiWe16lTaiOU6JMMnyUYS41IlO1, folder: images_classic}
cifar100: {drive: 1PGKheHUsf29leJPPGuXqzLBMwl8qMF8_, folder: images_classic}
cifar10c: {drive: 170DU_ficWWmbh6O2wqELxK9jxRiGhlJH, folder: images_classic}
tin: {drive: 1PZ-ixyx52U989IKsMA2OT-24fToTrelC, folder: images_classic}
mnist: {drive: 1CCHAGWqA1KJTFFswuF9cbhmB-j98Y1Sb, folder: images_classic}
svhn: {drive: 1DQfc11HOtB1nEwqS4pWUFp8vtQ3DczvI, folder: images_classic}
texture: {drive: 1OSz1m3hHfVWbRdmMwKbUzoU8Hg9UKcam, folder: images_classic}
places365: {drive: 1Ec-LRSTf6u5vEctKX9vRp9OA6tqnJ0Ay, folder: images_classic}
imagenet_1k: {drive: 1i1ipLDFARR-JZ9argXd2-0a6DXwVhXEj, folder: images_largescale}
ssb_hard: {drive: 1PzkA-WGG8Z18h0ooL_pDdz9cO-DCIouE, folder: images_largescale}
ninco: {drive: 1Z82cmvIB0eghTehxOGP5VTdLt7OD3nk6, folder: images_largescale}
inaturalist: {drive: 1zfLfMvoUD0CUlKNnkk7LgxZZBnTBipdj, folder: images_largescale}
openimage_o: {drive: 1VUFXnB_z70uHfdgJG2E_pjYOcEgqM7tE, folder: images_largescale}
imagenet_v2: {drive: 1akg2IiE22HcbvTBpwXQoD7tgfPCdkoho, folder: images_largescale}
imagenet_c: {drive: 1JeXL9YH4BO8gCJ631c5BHbaSsl-lekHt, folder: images_largescale}
imagenet_r: {drive: 1EzjMN2gq-bVV7lg-MEAdeuBuz-7jbGYU, folder: images_largescale}
cifar10_res18_v1.5: {drive: 1byGeYxM_PlLjT72wZsMQvP6popJeWBgt}
cifar100_res18_v1.5: {drive: 1s-1oNrRtmA0pGefxXJOUVRYpaoAML0C-}
imagenet200_res18_v1.5: {drive: 1ddVmwc8zmzSjdLUO84EuV4Gz1c7vhIAs}
