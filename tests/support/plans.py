"""Counting the plans that are made."""

from unittest import mock

from aclnn.api import preparation


def counting_plans():
    return mock.patch.object(preparation, "make_plan", wraps=preparation.make_plan)
