//! Recipes, snapshots and validator catalogs. Internal to testrig, with no stable interface.
