"""The secular equation 1 + Σ zⱼ² / (dⱼ² − σ²) = 0, whose poles d descend and are distinct."""
