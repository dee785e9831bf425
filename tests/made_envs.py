"""Environments straight from their settings, without a run around them."""

from reverie.envs.config import AtariConfig
from reverie.envs.making import make_env
from reverie.envs.names.resolving import resolve_env
from reverie.envs.source import EnvSource


def env_of(config, factory=None):
    return make_env(config, resolve_env(factory or config.id, config.search_path), AtariConfig())


def source_of(config, factory=None, atari=None, stored=None):
    return EnvSource(config, resolve_env(factory or config.id, config.search_path), (), atari or AtariConfig(), stored)
