//! Reads images from registries, and writes them there.

use std::{fs, io, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::{IMAGE_LAYER_GZIP_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor},
    secrets::RegistryAuth,
};
use portico_api::function::logins::Logins;
use tokio_util::io::ReaderStream;

use crate::{
    image::{Image, Layer},
    layer::{self, Archive},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A registry answers an upload only when it has all of it, so this is also the time for the largest layer.
const READ_TIMEOUT: Duration = Duration::from_secs(900);
const PIECE: usize = 256 << 10;

/// With no such file, there are none.
pub fn read_logins(path: &Path) -> Result<Logins> {
    match fs::read(path) {
        Ok(content) => Logins::parse(&content).map_err(|cause| anyhow!("imageCredentials: {cause}")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Logins::default()),
        Err(error) => Err(error).context("cannot read the registry's credentials"),
    }
}

pub(crate) struct Registries {
    pub logins: Logins,
    /// Those that are reached without TLS.
    pub insecure: Vec<String>,
}

/// One repository. It has a client of its own, since a client keeps one login for a whole registry.
pub(crate) struct Repository {
    client: Client,
    login: RegistryAuth,
    /// With a tag or a digest.
    image: Reference,
}

impl Registries {
    pub async fn open(&self, name: &str) -> Result<Repository> {
        let image: Reference = name.parse().with_context(|| format!("{name} is not an image's name"))?;
        let client = Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(self.insecure.clone()),
            // Not every registry takes a blob in chunks.
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: concat!("portico/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        })?;
        let login = match self.logins.find(image.registry(), image.repository()) {
            Some(login) => RegistryAuth::Basic(login.username, login.password),
            None => RegistryAuth::Anonymous,
        };
        client.store_auth_if_needed(image.resolve_registry(), &login).await;
        Ok(Repository { client, login, image })
    }
}

impl Repository {
    /// The image for this machine's architecture, with its digest. `tag` takes the place of the name's own.
    pub async fn pull(&self, tag: Option<&str>) -> Result<(Image, String)> {
        let name = self.tagged(tag);
        let (manifest, digest, configuration) = self.client.pull_manifest_and_config(&name, &self.login).await?;
        Ok((Image::new(manifest, &configuration)?, digest))
    }

    pub async fn copy_blob(&self, blob: &OciDescriptor, from: &Self) -> Result<()> {
        if self.client.blob_exists(&self.image, &blob.digest).await? {
            return Ok(());
        }
        let is_near = from.image.registry() == self.image.registry();
        if is_near
            && self
                .client
                .mount_blob(&self.image, &from.image, &blob.digest)
                .await
                .is_ok()
        {
            return Ok(());
        }
        let content = from.client.pull_blob_stream(&from.image, blob).await;
        let content = content.with_context(|| format!("cannot read a layer of {}", from.image))?;
        self.upload(blob, content).await
    }

    pub async fn push_layer(&self, archive: Archive) -> Result<Layer> {
        let descriptor = OciDescriptor {
            media_type: IMAGE_LAYER_GZIP_MEDIA_TYPE.into(),
            digest: archive.digest,
            size: archive.size.try_into()?,
            ..OciDescriptor::default()
        };
        if !self.client.blob_exists(&self.image, &descriptor.digest).await? {
            let content = ReaderStream::with_capacity(tokio::fs::File::from_std(archive.file), PIECE);
            self.upload(&descriptor, content).await?;
        }
        Ok(Layer {
            descriptor,
            diff_id: archive.diff_id,
        })
    }

    /// Returns its digest. Its layers must be there already.
    pub async fn push_image(&self, image: &Image, tag: Option<&str>) -> Result<String> {
        let (manifest, configuration) = image.encode()?;
        self.client
            .push_blob(&self.image, configuration, &manifest.config.digest)
            .await?;
        let manifest = serde_json::to_vec(&manifest)?;
        let digest = layer::digest(&manifest);
        self.client
            .push_manifest_raw(&self.tagged(tag), manifest, OCI_IMAGE_MEDIA_TYPE.parse()?)
            .await?;
        Ok(digest)
    }

    async fn upload(
        &self,
        blob: &OciDescriptor,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let content = content.map_err(OciDistributionError::from);
        let size = blob.size.try_into()?;
        self.client
            .push_blob_stream(&self.image, content, &blob.digest, Some(size))
            .await?;
        Ok(())
    }

    fn tagged(&self, tag: Option<&str>) -> Reference {
        let image = &self.image;
        match tag {
            Some(tag) => Reference::with_tag(image.registry().into(), image.repository().into(), tag.into()),
            None => image.clone(),
        }
    }
}
