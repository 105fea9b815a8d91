import hybridtc

Model = hybridtc.architecture("text-rnn", package="hybridtc")
Config = Model.config_class
