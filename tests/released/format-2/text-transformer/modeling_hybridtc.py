import hybridtc

Model = hybridtc.architecture("text-transformer", package="hybridtc")
Config = Model.config_class
