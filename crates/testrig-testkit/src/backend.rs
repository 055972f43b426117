/// Where a run's steps go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Local,
    Kubernetes,
    /// The rig runs `testrig install` in its namespace first. Steps may use the ServiceAccounts
    /// `default` and `absent`, which does not exist.
    Controller,
}

impl Backend {
    /// The value of `--on`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Kubernetes => "kubernetes",
            Self::Controller => "controller",
        }
    }
}

/// Turns `fn scenario(backend: Backend)` into the tests `scenario::local`, `scenario::kubernetes`
/// and `scenario::controller`.
///
/// Further needs are given as in `local: "needs podman", cluster: "needs cluster, outside-data"`.
#[macro_export]
macro_rules! on_every_backend {
    ($scenario:ident $(, local: $local:literal)? $(, cluster: $cluster:literal)?) => {
        mod $scenario {
            $crate::backend_test!($scenario, local: Local $(, $local)?);
            $crate::cluster_test!($scenario, kubernetes: Kubernetes $(, $cluster)?);
            $crate::cluster_test!($scenario, controller: Controller $(, $cluster)?);
        }
    };
}

/// Like [`on_every_backend`], without the local test.
#[macro_export]
macro_rules! on_cluster_backends {
    ($scenario:ident $(, cluster: $cluster:literal)?) => {
        mod $scenario {
            $crate::cluster_test!($scenario, kubernetes: Kubernetes $(, $cluster)?);
            $crate::cluster_test!($scenario, controller: Controller $(, $cluster)?);
        }
    };
}

/// Like [`on_every_backend`], without the controller. It is for what an executor alone decides,
/// since the controller has the same one as `--on kubernetes`.
#[macro_export]
macro_rules! on_each_executor {
    ($scenario:ident $(, local: $local:literal)?) => {
        mod $scenario {
            $crate::backend_test!($scenario, local: Local $(, $local)?);
            $crate::cluster_test!($scenario, kubernetes: Kubernetes);
        }
    };
}

/// Like [`on_every_backend`], without `--on kubernetes`. It is for what the ledger has no part in,
/// since that backend has the driver of a local run and the executor of the controller.
#[macro_export]
macro_rules! on_each_driver {
    ($scenario:ident $(, cluster: $cluster:literal)?) => {
        mod $scenario {
            $crate::backend_test!($scenario, local: Local);
            $crate::cluster_test!($scenario, controller: Controller $(, $cluster)?);
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! cluster_test {
    ($scenario:ident, $name:ident: $backend:ident) => {
        $crate::backend_test!($scenario, $name: $backend, "needs cluster");
    };
    ($scenario:ident, $name:ident: $backend:ident, $needs:literal) => {
        $crate::backend_test!($scenario, $name: $backend, $needs);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! backend_test {
    ($scenario:ident, $name:ident: $backend:ident $(, $needs:literal)?) => {
        #[test]
        $(#[ignore = $needs])?
        fn $name() {
            super::$scenario($crate::Backend::$backend);
        }
    };
}
