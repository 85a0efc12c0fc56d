"""Locality-sensitive hash families, their AND and OR amplification, and signatures."""

from nearkin.families.amplify import And, Or
from nearkin.families.bits import BitSampling
from nearkin.families.custom import Custom
from nearkin.families.family import Family, Functions, Sensitivity
from nearkin.families.fitted import KMeans, Learned
from nearkin.families.minhash import MinHash
from nearkin.families.permutations import PermutationMinHash
from nearkin.families.projections import Hyperplanes, PStable, simhash
from nearkin.families.signatures import Estimate, Signatures
from nearkin.families.weighted import WeightedMinHash

__all__ = [
    "And",
    "BitSampling",
    "Custom",
    "Estimate",
    "Family",
    "Functions",
    "Hyperplanes",
    "KMeans",
    "Learned",
    "MinHash",
    "Or",
    "PStable",
    "PermutationMinHash",
    "Sensitivity",
    "Signatures",
    "WeightedMinHash",
    "simhash",
]
