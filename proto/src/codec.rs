//! Prost's codec, without the 8 KiB that it sets aside for each direction of each stream. Most streams are idle.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

const FIRST_BYTES: usize = 256;
/// Messages that are sent together arrive in one buffer, which the other end keeps.
const YIELD_BYTES: usize = 1 << 10;

pub struct Frugal<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Frugal<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> Codec for Frugal<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_BYTES, YIELD_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(FIRST_BYTES, YIELD_BYTES))
    }
}
