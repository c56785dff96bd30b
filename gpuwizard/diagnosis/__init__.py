"""Why torch does not use the GPU, or a package fails beside it. Nothing here touches a machine."""
